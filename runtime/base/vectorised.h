/* Compiles a function for each vector width and picks one at start-up, so that one binary suits every node.
 * With clang 14 such a function must be static, and its picker is exported even so: no two may share a name.
 */
#pragma once

#if defined(__x86_64__)
#define PT_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PT_VECTORISED
#endif
