/* Hangs up on connections whose request is overdue. An idle timeout cannot, since a client that sends one byte at a
 * time is never idle. Every function is thread-safe. */
#ifndef TK_DEADLINE_H
#define TK_DEADLINE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define TK_NO_DEADLINE INT64_MAX

typedef struct tk_deadlines tk_deadlines;
typedef struct tk_deadline tk_deadline;

/* Starts a thread. Every deadline is removed before they are destroyed. */
tk_status tk_deadlines_create(tk_deadlines **out, tk_error *err);
void tk_deadlines_destroy(tk_deadlines *deadlines);

/* At that time of tk_now_ns() the socket is shut down, so it must stay open until the removal. NULL if memory runs out,
 * which the other two accept. */
tk_deadline *tk_deadline_add(tk_deadlines *deadlines, int fd, int64_t due_ns);
void tk_deadline_move(tk_deadline *deadline, int64_t due_ns);
void tk_deadline_remove(tk_deadlines *deadlines, tk_deadline *deadline);

/* Hangs up now on the connection that is due first, if that is before `before_ns`. Returns whether there was one. */
bool tk_deadlines_expire_first(tk_deadlines *deadlines, int64_t before_ns);

#endif
