/* The checksums that others publish for their files, in lower-case hexadecimal. */
#pragma once

#include "runtime/base/text.h"

enum { PT_SHA256_DIGITS = 64, PT_GIT_HASH_DIGITS = 40 };

bool pt_checksum_is_valid(const char *text, size_t digits);
pt_status pt_checksum_of_bytes(const void *bytes, int64_t size, pt_phrase *checksum); /* SHA-256 */
/* Of the file as it is, even if gzipped: SHA-256, or the hash of a Git blob if `expected` is that short. */
pt_status pt_checksum_verify(const char *path, const char *expected);
