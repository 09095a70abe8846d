#include "service/access/pem.h"

#include "service/log.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <string.h>

typedef STACK_OF(X509) certificate_list;

/* Without it, OpenSSL would ask on the terminal. */
static int note_encryption(char *passphrase, int size, int writing, void *encrypted) {
    (void)passphrase;
    (void)size;
    (void)writing;
    *(bool *)encrypted = true;
    return -1;
}

/* The doors take the text as a C string, so they would see nothing after a NUL. */
static BIO *open_text(lk_bytes text) {
    return BIO_new_mem_buf(text.data, (int)strnlen((const char *)text.data, text.size));
}

static bool read_certificates(const lk_watched_file *file, lk_bytes text, certificate_list *list,
                              lk_status *status) {
    BIO *source = open_text(text);
    bool has_memory = source != NULL;
    bool encrypted = false;
    X509 *next = NULL;
    ERR_clear_error();
    while (has_memory && (next = PEM_read_bio_X509(source, NULL, note_encryption, &encrypted))) {
        has_memory = sk_X509_push(list, next) > 0;
    }
    X509_free(next);
    BIO_free(source);
    if (!has_memory) {
        return lk_fail_memory(status);
    }
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
        return lk_refuse_file(file, "a certificate in it is damaged or cut short", status);
    }
    return sk_X509_num(list) > 0 ||
           lk_refuse_file(file,
                          "it holds no PEM certificate, which begins -----BEGIN CERTIFICATE-----",
                          status);
}

static bool read_key(const lk_watched_file *file, lk_bytes text, EVP_PKEY **key,
                     lk_status *status) {
    BIO *source = open_text(text);
    if (source == NULL) {
        return lk_fail_memory(status);
    }
    bool encrypted = false;
    *key = PEM_read_bio_PrivateKey(source, NULL, note_encryption, &encrypted);
    BIO_free(source);
    return *key != NULL ||
           lk_refuse_file(file,
                          encrypted ? "the key is encrypted; `openssl pkey -in FILE` decrypts it"
                                    : "it holds no whole PEM private key",
                          status);
}

static bool check_match(const lk_watched_file *key_file, X509 *certificate, EVP_PKEY *key,
                        lk_status *status) {
    return X509_check_private_key(certificate, key) == 1 ||
           lk_refuse_file(key_file,
                          "the key does not match the first certificate of --tls-certificate",
                          status);
}

/* OpenSSL has rules of its own, such as a least size for keys. */
static bool check_usable(const lk_watched_file *file, certificate_list *chain, lk_status *status) {
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (context == NULL) {
        return lk_fail_memory(status);
    }
    ERR_clear_error();
    bool usable = SSL_CTX_use_certificate(context, sk_X509_value(chain, 0)) == 1 &&
                  SSL_CTX_set1_chain(context, chain) == 1;
    if (!usable) {
        const char *cause = ERR_reason_error_string(ERR_peek_last_error());
        lk_fail(status, LK_FAILED_PRECONDITION, "bad_file", "OpenSSL will not use it: %s",
                cause != NULL ? cause : "it gives no reason");
    }
    SSL_CTX_free(context);
    return usable || lk_refuse_file(file, status->message, status);
}

static void warn_of_dates(const lk_watched_file *file, const X509 *certificate) {
    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0) {
        lk_log_warning("the certificate in %s has expired, so clients will refuse it", file->path);
    } else if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0) {
        lk_log_warning("the certificate in %s is not valid yet, so clients will refuse it",
                       file->path);
    }
}

bool lk_check_pems(const lk_watched_file *files, const lk_bytes *texts, size_t count,
                   lk_status *status) {
    certificate_list *chain = sk_X509_new_null();
    certificate_list *authorities = sk_X509_new_null();
    EVP_PKEY *key = NULL;
    bool usable = ((chain != NULL && authorities != NULL) || lk_fail_memory(status)) &&
                  read_certificates(&files[LK_PEM_CHAIN], texts[LK_PEM_CHAIN], chain, status) &&
                  read_key(&files[LK_PEM_KEY], texts[LK_PEM_KEY], &key, status) &&
                  check_match(&files[LK_PEM_KEY], sk_X509_value(chain, 0), key, status) &&
                  check_usable(&files[LK_PEM_CHAIN], chain, status) &&
                  (count <= LK_PEM_AUTHORITIES ||
                   read_certificates(&files[LK_PEM_AUTHORITIES], texts[LK_PEM_AUTHORITIES],
                                     authorities, status));
    if (usable) {
        warn_of_dates(&files[LK_PEM_CHAIN], sk_X509_value(chain, 0));
    }
    EVP_PKEY_free(key);
    sk_X509_pop_free(chain, X509_free);
    sk_X509_pop_free(authorities, X509_free);
    ERR_clear_error();
    return usable;
}
