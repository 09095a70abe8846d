#include "service/grpc/credentials.h"

#include <stdatomic.h>

/* The core calls it as it binds the port, and then before each handshake. */
static grpc_ssl_certificate_config_reload_status
fetch(void *certificates, grpc_ssl_server_certificate_config **config) {
    _Atomic uint64_t *generation = lk_certificates_grpc_generation(certificates);
    lk_pems pems;
    if (!lk_certificates_copy(certificates, atomic_load(generation), &pems)) {
        return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    }
    grpc_ssl_pem_key_cert_pair pair = {.private_key = pems.key, .cert_chain = pems.chain};
    /* The core aborts without authorities, even if it will ask no client for a certificate. */
    const char *authorities = pems.client_authorities ? pems.client_authorities : pems.chain;
    *config = grpc_ssl_server_certificate_config_create(authorities, &pair, 1);
    atomic_store(generation, pems.generation);
    lk_pems_release(&pems);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
}

grpc_server_credentials *lk_server_credentials(lk_certificates *certificates) {
    if (certificates == NULL) {
        return grpc_insecure_server_credentials_create();
    }
    lk_pems pems;
    if (!lk_certificates_copy(certificates, 0, &pems)) {
        return NULL;
    }
    grpc_ssl_client_certificate_request_type demand =
        pems.client_authorities != NULL ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                        : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE;
    lk_pems_release(&pems);
    atomic_store(lk_certificates_grpc_generation(certificates), 0);
    return grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(demand, fetch,
                                                                        certificates));
}
