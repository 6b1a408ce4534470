#include "runtime/io/net/checksum.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define OPENSSL_FAILS() PT_FAIL("OpenSSL can't compute a checksum; check its configuration (OPENSSL_CONF)")

bool pt_checksum_is_valid(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static pt_phrase in_hexadecimal(const unsigned char *digest, unsigned length) {
    pt_phrase digits = {""};
    for (unsigned i = 0; i < length; i++)
        pt_phrase_append(&digits, "%02x", digest[i]);
    return digits;
}

pt_status pt_checksum_of_bytes(const void *bytes, int64_t size, pt_phrase *checksum) {
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length;
    if (!EVP_Digest(bytes, (size_t)size, digest, &length, EVP_sha256(), NULL))
        return OPENSSL_FAILS();
    *checksum = in_hexadecimal(digest, length);
    return PT_OK;
}

/* Git hashes a header first, with the zero that ends it. */
static bool start_git_hash(EVP_MD_CTX *hash, FILE *file) {
    struct stat facts;
    if (fstat(fileno(file), &facts) != 0)
        return false;
    pt_phrase header = pt_phrase_of("blob %lld", (long long)facts.st_size);
    return EVP_DigestInit_ex(hash, EVP_sha1(), NULL) &&
           EVP_DigestUpdate(hash, header.text, strlen(header.text) + 1);
}

static pt_status verify(EVP_MD_CTX *hash, FILE *file, const char *expected) {
    bool works = strlen(expected) == PT_GIT_HASH_DIGITS ? start_git_hash(hash, file)
                                                        : EVP_DigestInit_ex(hash, EVP_sha256(), NULL);
    unsigned char piece[64 << 10], digest[EVP_MAX_MD_SIZE];
    for (size_t size; works && (size = fread(piece, 1, sizeof piece, file)) > 0;)
        works = EVP_DigestUpdate(hash, piece, size);
    if (ferror(file))
        return PT_FAIL("%s", strerror(errno));
    unsigned length;
    if (!works || !EVP_DigestFinal_ex(hash, digest, &length))
        return OPENSSL_FAILS();
    return strcmp(in_hexadecimal(digest, length).text, expected) == 0
               ? PT_OK
               : PT_REFUSE("it has the wrong checksum");
}

pt_status pt_checksum_verify(const char *path, const char *expected) {
    FILE *file = fopen(path, "re");
    if (!file)
        return PT_FAIL("%s", strerror(errno));
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    pt_status status = hash ? verify(hash, file, expected) : PT_FAIL("out of host memory");
    EVP_MD_CTX_free(hash);
    fclose(file);
    return status;
}
