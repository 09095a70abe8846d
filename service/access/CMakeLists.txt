target_sources(lookalike_service PRIVATE
  access.c bucket.c certificates.c digest.c exposure.c grant.c keyring.c pem.c readers.c watch.c
  ../grpc/credentials.c)
lookalike_link_system(lookalike_service PUBLIC ssl crypto)

if(LOOKALIKE_TESTS)
  foreach(subject bucket exposure grants reloading)
    lookalike_test(access_${subject} tests/test_${subject}.c LIBRARIES lookalike_service)
  endforeach()
  target_link_options(test_access_exposure PRIVATE -Wl,--wrap=getaddrinfo)
endif()
