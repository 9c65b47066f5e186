/* The requests that one queue has, as the router sees them from outside. The oldest `slots` are taken to share the
 * back end's time equally while the rest wait, which tells each one's own work from its wait. */
#ifndef TK_ROUTE_QUEUE_H
#define TK_ROUTE_QUEUE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct tk_place {
    double predicted_ms, served_ms;
    bool shared;    /* another request was in the queue at some time */
    bool overtaken; /* requests were answered out of turn, so served_ms means nothing */
    struct tk_place *next;
} tk_place;

typedef struct {
    int slots, length;
    tk_place *first;
    int64_t clock_ns;
} tk_queue;

/* Shares out the time since the last call. Call it before each of the others. */
void tk_queue_advance(tk_queue *queue, int64_t now_ns);

/* The delay that the others would add to a new request of this size. */
double tk_queue_wait_ms(const tk_queue *queue, double work_ms);

void tk_queue_join(tk_queue *queue, tk_place *place, double predicted_ms);
void tk_queue_saw_output(tk_queue *queue, const tk_place *place);
void tk_queue_leave(tk_queue *queue, tk_place *place);

#endif
