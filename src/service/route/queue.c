#include "service/route/queue.h"

#include <math.h>
#include <stddef.h>

#include "base/util.h"

void tk_queue_advance(tk_queue *queue, int64_t now_ns)
{
    if (now_ns <= queue->clock_ns) return; /* threads read the clock before they take their turns */
    const int running = TK_MIN(queue->length, queue->slots);
    tk_place *place = queue->first;
    for (int i = 0; i < running; i++, place = place->next)
        place->served_ms += (double)(now_ns - queue->clock_ns) / 1e6 / running;
    queue->clock_ns = now_ns;
}

double tk_queue_wait_ms(const tk_queue *queue, double work_ms)
{
    double wait_ms = 0;
    for (const tk_place *place = queue->first; place; place = place->next) {
        /* An overdue request has more to come, and the longer it has run the more. */
        const double left_ms = fmax(place->predicted_ms - place->served_ms, place->served_ms / 10);
        wait_ms += queue->length < queue->slots ? fmin(left_ms, work_ms) : left_ms;
    }
    return wait_ms;
}

void tk_queue_join(tk_queue *queue, tk_place *place, double predicted_ms)
{
    *place = (tk_place){.predicted_ms = predicted_ms, .shared = queue->length > 0};
    tk_place **end = &queue->first;
    for (; *end; end = &(*end)->next) (*end)->shared = true;
    *end = place;
    queue->length++;
}

void tk_queue_saw_output(tk_queue *queue, const tk_place *place)
{
    int position = 0;
    for (const tk_place *other = queue->first; other != place; other = other->next) position++;
    if (position < queue->slots) return;
    for (tk_place *other = queue->first; other != place->next; other = other->next) other->overtaken = true;
}

void tk_queue_leave(tk_queue *queue, tk_place *place)
{
    tk_place **link = &queue->first;
    while (*link != place) link = &(*link)->next;
    *link = place->next;
    queue->length--;
}
