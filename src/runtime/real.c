/* This machine's own devices. What the models on a device share is opened for the first and closed after the last. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/pool.h"
#include "device/cpu/cpu.h"
#include "runtime/internal.h"

typedef struct open_device {
    const tk_driver *driver; /* NULL for a group of cores */
    tk_cores cores;
    void *shared; /* the group's pool of threads, or what the driver has opened */
    int n_models;
    LIST_ENTRY(open_device) link;
} open_device;

typedef struct {
    tk_runtime runtime;
    LIST_HEAD(, open_device) devices; /* under the runtime's mutex */
} real_runtime;

static open_device *find(const tk_binding *binding, int d)
{
    const tk_cores *cores = &binding->machine->cores[d];
    open_device *at;
    LIST_FOREACH(at, &((real_runtime *)binding->runtime)->devices, link)
    {
        const bool has_same_cores = at->cores.threads == cores->threads && at->cores.confined == cores->confined &&
                                    CPU_EQUAL(&at->cores.cpus, &cores->cpus);
        if (at->driver == binding->machine->drivers[d] && (at->driver || has_same_cores)) break;
    }
    return at;
}

static tk_status open_shared(open_device *device, tk_error *err)
{
    if (device->driver) return device->driver->open ? device->driver->open(&device->shared, err) : TK_OK;
    tk_pool *pool;
    TK_TRY(tk_pool_create(&device->cores, &pool, err));
    device->shared = pool;
    return TK_OK;
}

static tk_status join(tk_binding *binding, int d, void **shared, tk_error *err)
{
    open_device *device = find(binding, d);
    if (!device) {
        device = tk_malloc(sizeof *device);
        if (!device) return tk_fail_memory(err, "starting the devices");
        *device = (open_device){.driver = binding->machine->drivers[d], .cores = binding->machine->cores[d]};
        const tk_status status = open_shared(device, err);
        if (status != TK_OK) {
            tk_free(device);
            return status;
        }
        LIST_INSERT_HEAD(&((real_runtime *)binding->runtime)->devices, device, link);
    }
    device->n_models++;
    *shared = device->shared;
    return TK_OK;
}

static void leave_device(tk_binding *binding, int d)
{
    pthread_mutex_lock(&binding->runtime->mutex);
    open_device *device = find(binding, d);
    if (device && --device->n_models == 0) {
        if (!device->driver) tk_pool_destroy(device->shared);
        if (device->driver && device->driver->close) device->driver->close(device->shared);
        LIST_REMOVE(device, link);
        tk_free(device);
    }
    pthread_mutex_unlock(&binding->runtime->mutex);
}

static tk_status start_device(tk_binding *binding, int d, const tk_driver_start *start, tk_error *err)
{
    const tk_machine *machine = binding->machine;
    tk_device **device = &binding->devices[d];
    tk_driver_start own = *start;
    pthread_mutex_lock(&binding->runtime->mutex);
    tk_status status = join(binding, d, &own.shared, err);
    pthread_mutex_unlock(&binding->runtime->mutex);
    if (status != TK_OK) return status;

    if (machine->drivers[d]) {
        status = machine->drivers[d]->create(&own, device, err);
    } else {
        const bool own_thread = machine->profile.n_devices > 1;
        status = tk_cpu_create(&machine->cores[d], own.shared, machine->kernels, own_thread, device, err);
        if (status == TK_OK) tk_cpu_serve(*device, binding->devices);
    }
    if (status != TK_OK) leave_device(binding, d);
    return status;
}

static double now_s(tk_runtime *runtime)
{
    (void)runtime;
    return (double)tk_now_ns() * 1e-9;
}

const tk_runtime_methods tk_real_runtime = {
    .size_bytes = sizeof(real_runtime),
    .load = tk_binding_load_weights,
    .start = tk_binding_start_executor,
    .finish = tk_binding_finish_executor,
    .now_s = now_s,
    .start_device = start_device,
    .leave_device = leave_device,
};
