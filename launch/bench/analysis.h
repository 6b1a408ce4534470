/* What a benchmark's figures mean, in words. */
#pragma once

#include "launch/bench/bench.h"

/* Adds a sentence for each finding. */
pt_status pt_bench_judge(const pt_bench *bench, pt_words *verdict);
/* And one for each device and kind of link. */
pt_status pt_bench_describe_machine(const pt_bench *bench, pt_words *findings);
