#include "runtime/energy.h"

#include "runtime/internal.h"

static bool has_watts(const tk_machine *machine)
{
    for (int d = 0; d < machine->actual.n_devices; d++)
        if (machine->in_use >> d & 1 && !machine->actual.devices[d].watts) return false;
    return true;
}

void tk_energy_open(tk_energy *energy, tk_runtime *runtime)
{
    const tk_machine *machine = &runtime->machine;
    energy->runtime = runtime;
    energy->source = energy->lack = NULL;
    if (machine->evidence == TK_EMULATED)
        energy->lack = "this machine's sensors say nothing of an emulated chip";
    else if (machine->evidence == TK_SIMULATED && has_watts(machine))
        energy->source = "profile";
    else if (machine->evidence == TK_SIMULATED)
        energy->lack = "the profile gives no watts";
    else if (tk_energy_meter_open(&energy->meter, "", tk_runtime_now_s(runtime)))
        energy->source = energy->meter.source;
    else
        energy->lack = "there is no RAPL or hwmon sensor that this user may read";
}

double tk_energy_joules(tk_energy *energy)
{
    tk_runtime *runtime = energy->runtime;
    if (!energy->source) return 0;
    return runtime->methods->joules ? runtime->methods->joules(runtime)
                                    : tk_energy_meter_read(&energy->meter, tk_runtime_now_s(runtime));
}
