/* A checkpoint's manifest.json: its format, how far the run had come, what run it is, and its files'
 * checksums. */
#pragma once

#include "launch/train/trainer.h"
#include "parallel/checkpoint/train_state.h"

#include <jansson.h>

#define PT_MANIFEST_NAME "manifest.json"

typedef struct {
    pt_outcome outcome;
    json_t *identity;
    pt_digest digests[PT_STATE_FILES];
    pt_content data;
    pt_phrase arithmetic; /* what the bits depend on under train.pieces; else empty */
} pt_manifest;

pt_status pt_manifest_write(const pt_manifest *manifest, const char *folder);
/* Checks the files too. Damage is PT_FAILED, and a newer format PT_REFUSED. The caller drops `identity`. */
pt_status pt_manifest_read(pt_manifest *manifest, const char *folder);
