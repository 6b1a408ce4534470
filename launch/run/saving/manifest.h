/* A checkpoint's manifest.json: its format, how far the run had come, what run it is, and its files'
 * checksums. */
#pragma once

#include "launch/train/trainer.h"
#include "parallel/checkpoint/train_state.h"

#include <jansson.h>

#define PT_MANIFEST_NAME "manifest.json"

/* The checkpoint from which a run has branched. */
typedef struct {
    pt_path checkpoint;
    int64_t step; /* 0: none */
} pt_parent;

json_t *pt_parent_document(const pt_parent *parent); /* or NULL */

typedef struct {
    pt_outcome outcome;
    json_t *identity;
    pt_digest digests[PT_STATE_FILES];
    pt_content data;
    pt_data_position origin, position; /* of the run, and of this step; without sources in older ones */
    int64_t total_steps;               /* or 0 in those */
    pt_parent parent;
    pt_phrase arithmetic; /* what the bits depend on under train.pieces; else empty */
} pt_manifest;

pt_status pt_manifest_write(const pt_manifest *manifest, const char *folder);
/* Checks the files too. Damage is PT_FAILED, and a newer format PT_REFUSED. The caller drops `identity`. */
pt_status pt_manifest_read(pt_manifest *manifest, const char *folder);
