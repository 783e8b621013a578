# `make install` and `make package`. See docs/install.md.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
DOCDIR ?= $(DATADIR)/doc/cachewarden
PACKAGE_DIR ?= $(BUILD)

INSTALL_DATA := install -D -m 0644

.PHONY: install package

# Other .mk files, read before or after this one, add their own install targets to INSTALL_EXTRAS.
.SECONDEXPANSION:
install: all $(BUILD)/cachewarden.1 $$(INSTALL_EXTRAS) ## Install below PREFIX (/usr/local), staged in DESTDIR if given
	install -D -m 0755 -t "$(DESTDIR)$(BINDIR)" $(BUILD)/cachewarden
	$(INSTALL_DATA) -t "$(DESTDIR)$(DATADIR)/man/man1" $(BUILD)/cachewarden.1
	$(INSTALL_DATA) -t "$(DESTDIR)$(DATADIR)/cachewarden/schemas" schemas/*
	$(INSTALL_DATA) -t "$(DESTDIR)$(DATADIR)/cachewarden" deploy/prometheus/alerts.yaml deploy/grafana/cachewarden.json
	$(INSTALL_DATA) -t "$(DESTDIR)$(DOCDIR)" $(wildcard *.md) examples/demo/*.yaml
	$(INSTALL_DATA) -t "$(DESTDIR)$(DOCDIR)/docs" docs/*.md docs/*.svg
	$(INSTALL_DATA) -t "$(DESTDIR)$(DOCDIR)/docs/internals" docs/internals/*.md
	$(INSTALL_DATA) deploy/systemd/sysusers.conf "$(DESTDIR)$(PREFIX)/lib/sysusers.d/cachewarden.conf"
	sed 's|@BINDIR@|$(BINDIR)|' deploy/systemd/cachewarden.service.in | \
		$(INSTALL_DATA) /dev/stdin "$(DESTDIR)$(PREFIX)/lib/systemd/system/cachewarden.service"

$(BUILD)/cachewarden.1: $(BUILD)/cachewarden $(wildcard deploy/man/*)
	deploy/man/generate.sh $< $(VERSION) > $@.partial && mv $@.partial $@

package: setup-package all ## Build build/cachewarden_VERSION_ARCH.deb
	rm -rf "$(PACKAGE_DIR)/package"
	$(MAKE) --no-print-directory install PREFIX=/usr DESTDIR="$(abspath $(PACKAGE_DIR))/package"
	deploy/debian/build.sh "$(PACKAGE_DIR)/package" $(VERSION) "$(PACKAGE_DIR)"
