/* Makes the programs of a layout. */
#pragma once

#include "parallel/program/program.h"

pt_status pt_step_program_build(pt_step_program *step, const pt_layout *layout, pt_step_kind kind);
pt_status pt_programs_build(pt_programs *programs, const pt_layout *layout, pt_purpose purpose);
