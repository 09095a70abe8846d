#include "connection.h"

#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#else
#include <grpc/grpc_security.h>
#endif

#include <openssl/crypto.h>

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* It is whichever gRPC has brought, if any. */
#pragma weak OPENSSL_init_crypto

enum {
    DEFAULT_CONNECT_MS = 5000,
    /* gRPC ignores a shorter time. */
    LEAST_CONNECT_MS = 100,
    /* Between attempts to connect, calls fail at once. gRPC's own pauses grow to two minutes. */
    FIRST_PAUSE_MS = 100,
    LONGEST_PAUSE_MS = 2000,
    /* Retries that come together share one attempt to connect. */
    LEAST_CHANNEL_MS = 25,
};

static bool check_pem(const char *name, const char *text, lk_status *status) {
    return text == NULL || strstr(text, "-----BEGIN ") != NULL ||
           lk_fail(status, LK_INVALID_ARGUMENT, "bad_option",
                   "%s is not PEM text; give the file's contents, not its path", name);
}

static bool check_bearer_key(const char *key, lk_status *status) {
    for (size_t at = 0; key != NULL && (at == 0 || key[at] != '\0'); at++) {
        if (key[at] <= ' ' || key[at] > '~') {
            return lk_fail(status, LK_INVALID_ARGUMENT, "bad_option",
                           "bearer_key must be printable ASCII with no spaces, and its byte %zu is "
                           "not",
                           at + 1);
        }
    }
    return true;
}

/* gRPC would take a missing port for 443, and a large one modulo 65,536. */
static bool is_address(const char *address) {
    if (strncmp(address, "unix:", 5) == 0) {
        return address[5] != '\0';
    }
    const char *colon = strrchr(address, ':');
    if (colon == NULL || colon == address || strchr(address, '/') != NULL ||
        colon[1 + strspn(colon + 1, "0123456789")] != '\0') {
        return false;
    }
    unsigned long port = strtoul(colon + 1, NULL, 10);
    return port >= 1 && port <= UINT16_MAX;
}

static bool check_options(const lk_client_options *options, lk_status *status) {
    if (options->address != NULL && !is_address(options->address)) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "bad_option",
                       "the server's address is \"%.128s\"; it must be HOST:PORT or unix:PATH",
                       options->address);
    }
    if ((options->tls_certificate == NULL) != (options->tls_key == NULL)) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "bad_option",
                       "only one of tls_certificate and tls_key is set; give both or neither");
    }
    if ((unsigned)options->retries > LK_RETRIES_PATIENT) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "bad_option",
                       "retries is %d; it must be one of lk_retries", (int)options->retries);
    }
    return check_pem("tls_roots", options->tls_roots, status) &&
           check_pem("tls_certificate", options->tls_certificate, status) &&
           check_pem("tls_key", options->tls_key, status) &&
           check_bearer_key(options->bearer_key, status) &&
           lk_check_reserved(options->reserved, sizeof options->reserved, status);
}

static bool wants_tls(const lk_client_options *options) {
    return options->tls || options->tls_roots != NULL || options->tls_key != NULL ||
           options->tls_server_name != NULL;
}

/* gRPC's threads can still be in a handshake after grpc_shutdown. They crash if OpenSSL frees its
 * tables at exit meanwhile. Only OpenSSL's first user can forbid that. */
static void keep_openssl_at_exit(void) {
    if (OPENSSL_init_crypto != NULL) {
        (void)OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    }
}

static grpc_channel_credentials *create_credentials(const lk_client_options *options) {
    if (!wants_tls(options)) {
        return grpc_insecure_credentials_create();
    }
    grpc_ssl_pem_key_cert_pair pair = {options->tls_key, options->tls_certificate};
    return grpc_ssl_credentials_create(options->tls_roots, options->tls_key ? &pair : NULL, NULL,
                                       NULL);
}

static bool is_loopback(const char *address) {
    return strncmp(address, "127.", 4) == 0 || strncmp(address, "localhost:", 10) == 0 ||
           strncmp(address, "[::1]", 5) == 0;
}

static grpc_arg number_setting(const char *key, int value) {
    return (grpc_arg){.type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = value};
}

static void create_channel(lk_client *client) {
    uint64_t connect_ms =
        client->connect_timeout_ms != 0 ? client->connect_timeout_ms : DEFAULT_CONNECT_MS;
    connect_ms = connect_ms < LEAST_CONNECT_MS ? LEAST_CONNECT_MS : connect_ms;
    grpc_arg settings[] = {
        /* Despite its name, this is the time that an attempt is given. */
        number_setting(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                       connect_ms < INT_MAX ? (int)connect_ms : INT_MAX),
        number_setting(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, FIRST_PAUSE_MS),
        number_setting(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, LONGEST_PAUSE_MS),
        /* gRPC would send even these to $http_proxy. */
        number_setting(GRPC_ARG_ENABLE_HTTP_PROXY, !is_loopback(client->address)),
        number_setting(GRPC_ARG_ENABLE_CHANNELZ, 0),
        number_setting(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        /* gRPC's own are only of calls that the server never saw, as when it closes a connection.
         */
        number_setting(GRPC_ARG_ENABLE_RETRIES, client->budget.mode != LK_RETRIES_OFF),
        {.type = GRPC_ARG_STRING,
         .key = GRPC_SSL_TARGET_NAME_OVERRIDE_ARG,
         .value.string = client->tls_server_name},
    };
    size_t count = sizeof settings / sizeof *settings - (client->tls_server_name == NULL);
    client->channel = grpc_channel_create(client->address, client->credentials,
                                          &(grpc_channel_args){count, settings});
    client->channel_made_ns = lk_monotonic_ns();
}

void lk_reconnect(lk_client *client) {
    if (grpc_channel_check_connectivity_state(client->channel, 0) ==
            GRPC_CHANNEL_TRANSIENT_FAILURE &&
        lk_monotonic_ns() - client->channel_made_ns >= LEAST_CHANNEL_MS * LK_NS_PER_MS) {
        grpc_channel_destroy(client->channel);
        create_channel(client);
    }
}

static bool copy_texts(lk_client *client, const lk_client_options *options) {
    if (options->bearer_key != NULL &&
        asprintf(&client->authorization, "Bearer %s", options->bearer_key) < 0) {
        client->authorization = NULL;
        return false;
    }
    const char *name = options->tls_server_name;
    client->tls_server_name = name != NULL ? strdup(name) : NULL;
    client->address = strdup(options->address != NULL ? options->address : LK_DEFAULT_ADDRESS);
    return client->address != NULL && (name == NULL || client->tls_server_name != NULL);
}

lk_client *lk_client_open(const lk_client_options *options, lk_status *status) {
    static const lk_client_options DEFAULTS;
    options = options != NULL ? options : &DEFAULTS;
    if (!check_options(options, status)) {
        return NULL;
    }
    lk_client *client = calloc(1, sizeof *client);
    if (client == NULL || !copy_texts(client, options)) {
        lk_client_close(client);
        lk_fail_memory(status);
        return NULL;
    }
    client->timeout_ms = options->timeout_ms;
    client->connect_timeout_ms = options->connect_timeout_ms;
    client->uses_tls = wants_tls(options);
    client->budget.mode = options->retries;
    client->budget.seed = (unsigned)(lk_monotonic_ns() ^ (uintptr_t)client);
    if (client->uses_tls) {
        keep_openssl_at_exit();
    }
    grpc_init();
    client->response = grpc_empty_slice();
    client->credentials = create_credentials(options);
    create_channel(client);
    return client;
}

void lk_client_close(lk_client *client) {
    if (client == NULL) {
        return;
    }
    if (client->channel != NULL) {
        lk_flights_close(client->flights);
        grpc_slice_unref(client->response);
        grpc_channel_destroy(client->channel);
        grpc_channel_credentials_release(client->credentials);
        grpc_shutdown();
    }
    free(client->authorization);
    free(client->tls_server_name);
    free(client->address);
    free(client);
}
