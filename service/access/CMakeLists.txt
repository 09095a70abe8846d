target_sources(lookalike_service PRIVATE
  access.c bucket.c certificates.c digest.c exposure.c grant.c keyring.c pem.c readers.c watch.c
  ../grpc/credentials.c)
lookalike_link_system(lookalike_service PUBLIC ssl crypto)
