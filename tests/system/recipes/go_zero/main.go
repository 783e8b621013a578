// Caches one row through the model that goctl makes from products.sql; scripts/setup.sh generates it.
// usage: MYSQL_DSN REDIS_URL ID CATEGORY SLUG
package main

import (
	"context"
	"net/url"
	"os"
	"strconv"

	"github.com/zeromicro/go-zero/core/stores/cache"
	"github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/stores/sqlx"

	"recipe/model"
)

func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

func main() {
	node := redis.RedisConf{Host: must(url.Parse(os.Args[2])).Host, Type: redis.NodeType}
	products := model.NewProductsModel(sqlx.NewMysql(os.Args[1]), cache.CacheConf{{RedisConf: node, Weight: 100}})
	id, category := must(strconv.ParseInt(os.Args[3], 10, 64)), must(strconv.ParseInt(os.Args[4], 10, 64))
	must(products.FindOne(context.Background(), id))
	must(products.FindOneBySlug(context.Background(), os.Args[5]))
	must(products.FindOneByCategoryIdSlug(context.Background(), category, os.Args[5]))
}
