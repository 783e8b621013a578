#!/usr/bin/env bash
# usage: build.sh LIBRARIES BUILD_DIRECTORY
# Builds the image's package, which loads librdkafka from the directory that `scripts/setup.sh librdkafka` has filled.
# The image must have that directory at the same path.
set -euo pipefail

libraries=$(realpath "$1")

# That directory has its own OpenSSL, which the whole worker then uses. It is to trust what the system trusts.
ln -sf /etc/ssl/certs/ca-certificates.crt "$libraries/ssl/cacert.pem"

PKG_CONFIG_PATH=$libraries/lib/pkgconfig make -C "$(dirname "$0")/../.." -j"$(nproc)" package \
    BUILD="$(realpath -m "$2")" LDFLAGS="-Wl,-z,relro,-z,now,-rpath,$libraries/lib"
