/* The threads that run an operation together. ggml's own wait for one another after every node, so one
 * that has lost its core stops them all. Here the caller does any share that its helper has not begun. */
#include "kernels.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

/* A wait within a graph is shorter than this. After it, a thread leaves its core to whoever needs one. */
static const double SPIN_SECONDS = 150e-6;

enum { DONE, OFFERED, TAKEN, STACK_BYTES = 2 << 20 };

typedef struct {
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t changed;
} bell;
#define SILENT_BELL (bell){0, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}

typedef struct {
    _Alignas(128) atomic_int state;
    const ef_task *task; /* NULL dismisses the helper */
    ef_team *team;
    pthread_t thread;
    bell offered; /* its own, so that a helper with no share sleeps on */
} share;

struct ef_team {
    int members, threads; /* the latter share each task */
    bell done;
    share shares[]; /* the first is the caller's */
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static bool spin_until(share *own, int state) {
    for (double end = 0;;) {
        for (int turn = 0; turn < 100; turn++) {
            if (own->state == state) return true;
#if defined(__x86_64__)
            __builtin_ia32_pause();
#endif
        }
        if (!end) end = now() + SPIN_SECONDS;
        else if (now() > end) return false;
        if (state == OFFERED) sched_yield(); /* a helper may be on the caller's core */
    }
}

/* May return early, if the bell rings for something else: a helper that wakes too late for one share spins for the next. */
static void wait_for(share *own, int state, bell *bell) {
    if (spin_until(own, state)) return;
    pthread_mutex_lock(&bell->lock);
    bell->sleepers++;
    if (own->state != state) pthread_cond_wait(&bell->changed, &bell->lock);
    pthread_mutex_unlock(&bell->lock);
}

static void ring(bell *bell) {
    if (!bell->sleepers) return;
    pthread_mutex_lock(&bell->lock);
    bell->sleepers = 0;
    pthread_mutex_unlock(&bell->lock);
    pthread_cond_broadcast(&bell->changed);
}

static bool take(share *own) { return own->state == OFFERED && atomic_compare_exchange_strong(&own->state, &(int){OFFERED}, TAKEN); }

static void run(share *own) {
    own->task->operation(own - own->team->shares, own->team->threads, own->task->arguments);
    own->state = DONE;
}

static void *help(void *argument) {
    for (share *own = argument;;) {
        wait_for(own, OFFERED, &own->offered);
        if (!take(own)) continue;
        if (!own->task) return NULL;
        run(own);
        ring(&own->team->done);
    }
}

static void offer(ef_team *team, const ef_task *task) {
    for (share *other = team->shares + 1; other < team->shares + team->threads; other++) {
        other->task = task;
        atomic_store_explicit(&other->state, OFFERED, memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst); /* a helper either sees its share, or is seen to sleep */
    for (share *other = team->shares + 1; other < team->shares + team->threads; other++) ring(&other->offered);
}

void ef_run_task(void *tensor __attribute__((unused)), int thread, int threads __attribute__((unused)), void *argument) {
    const ef_task *task = argument;
    ef_team *team = task->team;
    if (thread) return;
    const double start = now();
    offer(team, task);
    task->operation(0, team->threads, task->arguments);
    share *const end = team->shares + team->threads;
    for (share *other = team->shares + 1; other < end; other++)
        if (take(other)) run(other);
    for (share *other = team->shares + 1; other < end; other++)
        while (other->state != DONE) wait_for(other, DONE, &team->done);
    *task->seconds += now() - start;
}

ef_team *ef_new_team(int threads) {
    ef_team *team = aligned_alloc(_Alignof(ef_team), sizeof(ef_team) + threads * sizeof(share));
    if (!team) return NULL;
    team->done = SILENT_BELL;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (team->threads = 1; team->threads < threads; team->threads++) {
        share *own = team->shares + team->threads;
        *own = (share){.state = DONE, .team = team, .offered = SILENT_BELL};
        if (pthread_create(&own->thread, &attributes, help, own)) break;
    }
    pthread_attr_destroy(&attributes);
    team->members = team->threads;
    return team;
}

void ef_use_threads(ef_team *team, int threads) { team->threads = threads < team->members ? threads : team->members; }

void ef_free_team(ef_team *team) {
    team->threads = team->members;
    offer(team, NULL);
    for (int thread = 1; thread < team->threads; thread++) pthread_join(team->shares[thread].thread, NULL);
    free(team);
}
