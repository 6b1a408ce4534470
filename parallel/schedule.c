#include "parallel/schedule.h"

/* Both schedules run some forwards, then alternate, then finish the backwards. 1F1B starts alternating as
 * soon as the stages after this one are filled; GPipe runs every forward first. */
pt_task pt_schedule_task(pt_schedule schedule, int stages, int micro_batches, int stage, int index) {
    int lead = schedule == PT_SCHEDULE_GPIPE ? micro_batches : (int)pt_min(stages - stage, micro_batches);
    if (index < lead)
        return (pt_task){false, index};
    if (index >= 2 * micro_batches - lead)
        return (pt_task){true, index - micro_batches};
    int turn = index - lead;
    return turn % 2 == 0 ? (pt_task){true, turn / 2} : (pt_task){false, lead + turn / 2};
}
