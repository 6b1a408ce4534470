/* A thread that calls a function four times a second. It takes no signal. */
#pragma once

#include "runtime/base/status.h"

#define PT_TICK_SECONDS 0.25

typedef struct pt_ticker pt_ticker;

pt_status pt_ticker_start(pt_ticker **ticker, void (*tick)(void *context), void *context);
void pt_ticker_stop(pt_ticker **ticker); /* it waits for a call that is under way */
