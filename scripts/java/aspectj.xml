<!-- Spring's AspectJ mode, for tests/system/clients/test_spring.py. The version is that of spring4.xml's Spring. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>cachewarden.tests</groupId>
  <artifactId>aspectj</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.springframework</groupId>
      <artifactId>spring-aspects</artifactId>
      <version>7.1.0</version>
    </dependency>
  </dependencies>
</project>
