/* What either thread of the disk tier does when a file fails. */
#include "base/memory.h"
#include "engine/cache/prefix_disk_internal.h"

void tk_prefix_disk_report(tk_prefix_disk *disk, const char *consequence, const tk_error *fault)
{
    pthread_mutex_lock(&disk->mutex);
    disk->usage.faults++;
    pthread_mutex_unlock(&disk->mutex);
    tk_error line;
    tk_fail(&line, TK_IO, "prefix cache: %s; %s", fault->message, consequence);
    tk_log_line(&disk->setup.log, line.message);
}

void tk_prefix_disk_forget(tk_prefix_disk *disk, const tk_page_key *key)
{
    pthread_mutex_lock(&disk->mutex);
    tk_free(tk_prefix_set_remove(&disk->index, key));
    pthread_mutex_unlock(&disk->mutex);
}
