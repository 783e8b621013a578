#!/usr/bin/env bash
# Installs what the named groups need and this machine lacks, on Debian or Ubuntu.
# No service is installed or started: the tests run their own servers from the cache.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${CACHEWARDEN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cachewarden}
conda=$(command -v micromamba || command -v mamba || command -v conda || true)
last_release=838934d

usage() {
    cat >&2 <<USAGE
usage: scripts/setup.sh GROUP...

  build       compilers and the C libraries
  python      a virtual environment with the test tools
  servers     Kafka, Debezium, MariaDB and Redis; with conda, MySQL 9 and Valkey
  test        the three above, and the tools that single tests use
  package     the tools that build a .deb
  lint        clang-format, clang-tidy, shellcheck, ruff, mypy, and Maven for Checkstyle
  bench       build, python, servers, and the benchmark's Java baselines
  recipes     the frameworks of docs/recipes.md, but for go-zero
  go-zero     that recipe's application (needs Go 1.25)
  fuzz        clang and libFuzzer
  mysql8      MySQL 8.0 (needs conda)
  librdkafka  the current librdkafka that the image carries (needs conda)
  release     the last release, built from the git history, for the upgrade tests
  conda-libs  conda-forge's librdkafka, hiredis and MySQL client library (needs conda)

Downloads go to $cache; set CACHEWARDEN_CACHE to move them.
USAGE
    exit 2
}

say() { echo "setup: $*" >&2; }

fail() {
    say "$*"
    exit 1
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# locked NAME COMMAND...: runs the command while no other copy of this script holds NAME.
locked() {
    mkdir -p "$cache/locks"
    (
        flock 9
        "${@:2}"
    ) 9>"$cache/locks/$1"
}

# quietly COMMAND...: shows the command's output only when it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || fail "$output"$'\n'"failed: $*"
}

apt_get() {
    quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 "$@"
}

apt_install() {
    local package missing=()
    for package in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    command -v apt-get >/dev/null || fail "this is not Debian or Ubuntu; install the equivalents of: ${missing[*]}"
    say "installing missing packages: ${missing[*]}"
    apt_get update
    apt_get install -y --no-install-recommends "${missing[@]}"
}

packages() { locked apt apt_install "$@"; }

fill_if_stale() {
    local directory=$cache/$1 recipe=$2
    [ "$(cat "$directory/.recipe" 2>/dev/null)" != "$recipe" ] || return 0
    say "fetching $1 into $directory"
    rm -rf "$directory"
    "$3" "$directory" "${@:4}"
    echo "$recipe" >"$directory/.recipe"
}

# cached NAME RECIPE FILLER ARGUMENT...: fills $cache/NAME unless it was completed from the same recipe.
cached() { locked "${1//\//-}" fill_if_stale "$@"; }

# Without the options of a make that may be running this script.
fill_release() {
    git -C "$here" cat-file -e "$last_release^{commit}" 2>/dev/null ||
        fail "commit $last_release is not in this checkout: use a git clone with the whole history"
    mkdir -p "$1"
    git -C "$here/.." archive "$last_release" | tar -x -C "$1"
    quietly env -u MAKEFLAGS make -C "$1" -j"$(nproc)" BUILD=build CFLAGS=-O1 build/cachewarden
}

fill_jars() {
    command -v mvn >/dev/null || packages maven
    quietly mvn -B -q -f "$2" -DincludeScope=runtime -DoutputDirectory="$1" "${@:3}" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
}

fill_conda() { quietly "$conda" create -y -q -p "$1" --override-channels -c conda-forge "${@:2}"; }

fill_venv() {
    python3 -c 'import ensurepip' 2>/dev/null || packages python3-venv
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "the tests need Python 3.11 or later as python3"
    quietly python3 -m venv "$1"
    quietly "$1/bin/pip" install -r "$2"
}

# Unoptimised, which is the quickest to compile.
fill_go() {
    command -v go >/dev/null || packages golang-go
    (cd "$2" && quietly go build -buildvcs=false -gcflags='all=-N -l -dwarf=false' -o "$1/" .)
}

# fill_go_zero DIRECTORY SOURCES GOCTL_VERSION GO_ZERO_VERSION
fill_go_zero() (
    cp -r "$2" "$1"
    cd "$1"
    quietly go mod init recipe
    quietly go mod edit -require "github.com/zeromicro/go-zero/tools/goctl@$3" -require "github.com/zeromicro/go-zero@$4"
    quietly go run -mod=mod github.com/zeromicro/go-zero/tools/goctl \
        model mysql ddl --src products.sql --dir model --database shop --cache --home "$1/templates"
    quietly go build -mod=mod -buildvcs=false .
)

# Unpacked and not installed, because installing would start a service.
fill_unpacked_package() {
    mkdir -p "$1"
    locked apt apt_get update
    (cd "$1" && quietly apt-get download "${@:2}")
    find "$1" -maxdepth 1 -name '*.deb' -exec dpkg-deb -x {} "$1" \; -delete
}

jars() { cached "java/$1" "$(cksum <"$here/java/$1.xml")" fill_jars "$here/java/$1.xml"; }

conda_environment() {
    [ -n "$conda" ] || fail "$1 comes from conda-forge: install micromamba or conda first"
    cached "conda/$1" "${*:2}" fill_conda "${@:2}"
}

need_jdk() { javac --release 17 -version >/dev/null 2>&1 || packages default-jdk-headless; }

group_build() {
    packages gcc g++ make pkg-config librdkafka-dev libhiredis-dev default-libmysqlclient-dev libcjson-dev \
        libcmocka-dev libsimdjson-dev libyaml-dev libevent-dev libxxhash-dev libglib2.0-dev libssl-dev \
        zlib1g-dev libdeflate-dev libzstd-dev tzdata
}

group_python() { cached venv "$(cksum <"$here/requirements.txt")" fill_venv "$here/requirements.txt"; }

group_servers() {
    # redis-tools holds the server's binary under another name, and the -core packages have no service.
    packages mariadb-server-core mariadb-client-core galera-4 redis-tools openssl
    need_jdk
    mkdir -p "$cache/bin"
    [ -e "$cache/bin/redis-server" ] || ln -sf /usr/bin/redis-check-rdb "$cache/bin/redis-server"
    jars kafka
    jars debezium
    if [ -n "$conda" ]; then
        conda_environment mysql9 'mysql-server=9'
        conda_environment valkey valkey-server
    else
        say "no micromamba or conda here, so no MySQL 9 or Valkey: MariaDB and Redis stand in"
    fi
}

group_test() {
    group_build
    group_python
    group_servers
    group_package
    packages git curl libfaketime
    [ -z "$conda" ] || group_librdkafka
    cached go-producer "$(cat "$here"/../examples/producers/go/* | cksum)" fill_go "$here/../examples/producers/go"
    jars maxwell
    jars canal
    jars spring3
    jars spring4
    jars aspectj
    cached nutcracker nutcracker fill_unpacked_package nutcracker
    cached prometheus prometheus fill_unpacked_package prometheus
    [ -e "$cache/bin/promtool" ] || ln -sf "$cache"/prometheus/usr/bin/{prometheus,promtool} "$cache/bin/"
    if [ -n "$conda" ]; then conda_environment compose docker-compose; else packages docker-compose; fi
}

group_package() { packages dpkg-dev; }

group_lint() {
    packages clang-format clang-tidy shellcheck
    need_jdk
    command -v mvn >/dev/null || packages maven
    group_python
}

group_bench() {
    group_build
    group_python
    group_servers
    jars bench
    jars jdbc_sink
    jars spring3
    jars spring4
    jars redisson
}

group_recipes() {
    group_python
    group_servers
    packages php-cli php-redis php-laravel-framework ruby ruby-actionpack ruby-activerecord ruby-redis ruby-sqlite3
    local boot
    for boot in 3.5.16 4.2.0; do
        cached "java/spring_boot_${boot%%.*}" "$boot $(cksum <"$here/java/spring_boot.xml")" \
            fill_jars "$here/java/spring_boot.xml" "-Dboot=$boot"
    done
}

group_go-zero() {
    local go_zero=("$here/../tests/system/recipes/go_zero" v1.10.2 v1.11.0)
    cached go-zero "${go_zero[*]:1} $(cat "${go_zero[0]}"/* | cksum)" fill_go_zero "${go_zero[@]}"
}

group_fuzz() { packages clang libclang-rt-dev; }

group_mysql8() { conda_environment mysql8 'mysql-server=8.0'; }

group_librdkafka() {
    packages ca-certificates
    conda_environment librdkafka 'librdkafka>=2.14.1'
}

group_release() {
    group_build
    packages git
    cached release "$last_release" fill_release
}

group_conda-libs() { conda_environment libs librdkafka libhiredis mysql-devel; }

[ $# -gt 0 ] || usage
for group in "$@"; do
    declare -F "group_$group" >/dev/null || usage
done
for group in "$@"; do
    "group_$group"
done
