#!/usr/bin/env bash
# usage: build.sh ROOT VERSION OUTPUT_DIRECTORY
# Packs a tree that `make install` has filled. Its dependencies are read from the binaries.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(realpath "$1")
version=$2
architecture=$(dpkg --print-architecture)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/debian"
touch "$scratch/debian/control" # dpkg-shlibdeps insists on one

install -D -m 0755 -t "$root/DEBIAN" "$here/postinst" "$here/prerm"
mapfile -t binaries < <(find "$root/usr" -type f \( -path '*/usr/bin/*' -o -name '*.so*' \) -not -path "$root/usr/share/*")
strip --strip-debug "${binaries[@]}"
# A library that the build was pointed to, outside any package, is for the builder to supply.
depends=$(cd "$scratch" && dpkg-shlibdeps -O --warnings=0 --ignore-missing-info "${binaries[@]}")
gzip -9n "$root"/usr/share/man/man*/*

echo "activate-noawait ldconfig" >"$root/DEBIAN/triggers"
cat >"$root/DEBIAN/control" <<CONTROL
Package: cachewarden
Version: $version
Architecture: $architecture
Maintainer: ${PACKAGE_MAINTAINER:-cachewarden <root@localhost>}
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ${depends#shlibs:Depends=}, passwd, tzdata
Recommends: ca-certificates
Section: database
Priority: optional
Description: keeps Redis and MySQL in step
 Deletes Redis keys when their MySQL rows change, and writes messages from
 Kafka or Redis streams to MySQL exactly once.
CONTROL
chmod -R u+rwX,go=rX "$root"
dpkg-deb --root-owner-group --build "$root" "$3/cachewarden_${version}_$architecture.deb"
