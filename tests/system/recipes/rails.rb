# Caches one row with Rails's Redis store. usage: REDIS_URL ID CATEGORY SLUG
require "action_controller"
require "action_view"
require "active_record"

url, id, category, slug = ARGV
cache = ActiveSupport::Cache.lookup_store(:redis_cache_store, url: url, error_handler: ->(exception:, **) { raise exception })

ActiveRecord::Base.cache_versioning = true # as `load_defaults 5.2` and later set it
ActiveRecord::Base.establish_connection(adapter: "sqlite3", database: ":memory:")
ActiveRecord::Base.connection.create_table(:products, &:timestamps)
class Product < ActiveRecord::Base; end
product = Product.create!(id: id)

cache.fetch(product) { "value" }
cache.fetch(["slug", slug]) { "value" }
cache.fetch(["category", category, "page", 1]) { "value" }

class ProductsController < ActionController::Base; end
ProductsController.cache_store = cache
ProductsController.perform_caching = true
ProductsController.render(inline: '<% cache ["card", product], skip_digest: true do %>value<% end %>', locals: { product: product })
