<aspectj>
  <weaver options="-nowarn">
    <include within="shop..*"/>
    <include within="org.springframework.cache.aspectj.*"/>
  </weaver>
  <aspects>
    <aspect name="org.springframework.cache.aspectj.AnnotationCacheAspect"/>
  </aspects>
</aspectj>
