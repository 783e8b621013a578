# The Spring Boot starter. See client/java/README.md.

.PHONY: lint-java

lint: lint-java

# From clean, because an up-to-date class gives no warnings.
lint-java: setup-lint
	rm -rf client/java/target
	mvn -B -q -f client/java -Dmaven.compiler.failOnWarning compile checkstyle:check
