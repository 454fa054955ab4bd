/* Picks kernels at run time. This file is built for the baseline CPU. */
#define _GNU_SOURCE
#include "kernels.h"
#include "target.h"

#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern const ef_kernels ef_portable, ef_avx2, ef_avx_vnni, ef_avx512, ef_vnni, ef_amx, ef_neon;

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>

static bool has_avx2(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}

#ifdef BUILDS_AVX_VNNI
static bool has_avx_vnni(void) {
    enum { AVX_VNNI = 1 << 4 };
    unsigned a, b, c, d;
    return has_avx2() && __get_cpuid_count(7, 0, &a, &b, &c, &d) && a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & AVX_VNNI;
}
#endif

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_vnni(void) { return has_avx512() && __builtin_cpu_supports("avx512vnni"); }

static bool has_amx(void) {
#ifdef __linux__
    enum { TILES = 1 << 22 | 3 << 24 /* with bfloat16 and int8 */, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned a, b, c, d;
    /* Linux kills a process that touches the tiles without asking first. */
    return has_vnni() && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & TILES) == TILES &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
static bool has_dot_product(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#elif defined(__aarch64__)
static bool has_dot_product(void) { return true; } /* every Apple core */
#endif

const ef_kernels *ef_find_kernels(const char *name) {
#if defined(__x86_64__)
    if (!strcmp(name, "amx") && has_amx()) return &ef_amx;
    if (!strcmp(name, "vnni") && has_vnni()) return &ef_vnni;
    if (!strcmp(name, "avx512") && has_avx512()) return &ef_avx512;
#ifdef BUILDS_AVX_VNNI
    if (!strcmp(name, "avx_vnni") && has_avx_vnni()) return &ef_avx_vnni;
#endif
    if (!strcmp(name, "avx2") && has_avx2()) return &ef_avx2;
#elif defined(__aarch64__)
    if (!strcmp(name, "neon") && has_dot_product()) return &ef_neon;
#endif
    return strcmp(name, "portable") ? NULL : &ef_portable;
}

bool ef_is_set(void *flag) { return __atomic_load_n((int32_t *)flag, __ATOMIC_RELAXED); }

void ef_advise_huge_pages(void *start, size_t bytes) {
#ifdef MADV_HUGEPAGE
    size_t skip = -(uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    if (bytes > skip) madvise((char *)start + skip, bytes - skip, MADV_HUGEPAGE);
#else
    (void)start, (void)bytes;
#endif
}
