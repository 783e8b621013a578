# libcachewarden and the programs that test and measure it. See docs/library.md.

LIBRARY_SONAME := libcachewarden.so.0
LIBRARY_PACKAGES := $(filter-out mysqlclient libevent_pthreads libdeflate libzstd,$(PACKAGES))
LIBRARY_LIBS = $(shell pkg-config --libs $(LIBRARY_PACKAGES)) -lm -lstdc++ -pthread
CLIENT_OBJECTS := $(call objects_of,$(call sources_in,client))
LIBRARY_FILES := $(BUILD)/$(LIBRARY_SONAME) $(BUILD)/libcachewarden.so $(BUILD)/libcachewarden.a
OBJCOPY ?= objcopy

.PHONY: library install-library
INSTALL_EXTRAS += install-library

all: library
test-programs: $(BUILD)/tests/library_driver $(BUILD)/bench/fetch

library: $(LIBRARY_FILES) ## Build libcachewarden alone, shared and static

# As an archive, so that the library takes only the parts of common/ that it uses.
$(BUILD)/obj/common.a: $(COMMON_OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/$(LIBRARY_SONAME): $(CLIENT_OBJECTS) $(BUILD)/obj/common.a client/exports.map
	$(LINK) -shared -Wl,-soname,$(LIBRARY_SONAME),--version-script,client/exports.map,-z,defs -o $@ \
		$(filter-out %.map,$^) $(LIBRARY_LIBS) $(LDLIBS)

$(BUILD)/libcachewarden.so: $(BUILD)/$(LIBRARY_SONAME)
	ln -sf $(LIBRARY_SONAME) $@

# One object in which only the API is global, so that no internal name can clash with an application's.
$(BUILD)/libcachewarden.a: $(CLIENT_OBJECTS) $(BUILD)/obj/common.a
	$(LD) -r --force-group-allocation -o $(BUILD)/obj/libcachewarden.o $^
	$(OBJCOPY) --wildcard --keep-global-symbol='cachewarden_*' $(BUILD)/obj/libcachewarden.o
	rm -f $@
	$(AR) rcs $@ $(BUILD)/obj/libcachewarden.o

$(BUILD)/tests/library_driver: $(call objects_of,$(call sources_in,tests/library_driver))
$(BUILD)/bench/fetch: $(call objects_of,bench/fetch.c)
$(BUILD)/tests/library_driver $(BUILD)/bench/fetch: $(BUILD)/libcachewarden.so
	@mkdir -p $(@D)
	$(LINK) -o $@ $(filter %.o,$^) -L$(BUILD) -lcachewarden -Wl,-rpath,'$$ORIGIN/..' $(LIBS)

$(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/client/*_test.c)): $(CLIENT_OBJECTS)

# The example includes the header as it is installed.
lint-c: CPPFLAGS += -idirafter client

install-library: library
	$(INSTALL_DATA) -t "$(DESTDIR)$(LIBDIR)" $(BUILD)/$(LIBRARY_SONAME) $(BUILD)/libcachewarden.a
	ln -sf $(LIBRARY_SONAME) "$(DESTDIR)$(LIBDIR)/libcachewarden.so"
	$(INSTALL_DATA) -t "$(DESTDIR)$(INCLUDEDIR)" client/cachewarden.h
	$(INSTALL_DATA) -t "$(DESTDIR)$(DATADIR)/cachewarden/scripts" client/scripts/*
	sed -e 's|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|; s|@DATADIR@|$(DATADIR)|' \
		-e 's|@VERSION@|$(VERSION)|; s|@PRIVATE_LIBS@|$(LIBRARY_LIBS)|' client/cachewarden.pc.in | \
		$(INSTALL_DATA) /dev/stdin "$(DESTDIR)$(LIBDIR)/pkgconfig/cachewarden.pc"
