/* Stands in for the transport in a build without NCCL's header. */
#include "parallel/comm/nccl/transport.h"

pt_status pt_nccl_find(const pt_transport **transport, pt_phrase *version) {
    return PT_REFUSE("this ptrain was built without NCCL; scripts/setup --cuda installs it");
}
