<?php
// Caches one row with the settings of a new Laravel 8 application. usage: REDIS_URL ID CATEGORY SLUG
require 'Illuminate/autoload.php';

use Illuminate\Support\Facades\Cache;

[, $url, $id, $category] = $argv;

$app = new Illuminate\Foundation\Application();
$app->instance('config', new Illuminate\Config\Repository([
    'cache' => [
        'default' => 'redis',
        'stores' => ['redis' => ['driver' => 'redis', 'connection' => 'cache']],
        'prefix' => 'laravel_cache',
    ],
    'database' => ['redis' => ['options' => ['prefix' => 'laravel_database_'], 'cache' => ['url' => $url]]],
]));
$app->register(Illuminate\Redis\RedisServiceProvider::class);
$app->register(Illuminate\Cache\CacheServiceProvider::class);
Cache::setFacadeApplication($app);

Cache::remember("product:$id", 600, fn () => 'value');
Cache::remember("category:$category:page:1", 600, fn () => 'value');
