// The sum of one value from each thread. Between two calls there must be a barrier.
shared float parts[THREADS];

float workgroup_sum(float value)
{
#ifdef SUBGROUPS
    const uint PARTS = THREADS / SUBGROUP;
    value = subgroupAdd(value);
    if (gl_SubgroupInvocationID == 0) parts[gl_SubgroupID] = value;
#else
    const uint PARTS = 16;
    parts[thread_index()] = value;
    barrier();
    if (thread_index() < PARTS) {
        for (uint i = thread_index() + PARTS; i < THREADS; i += PARTS) value += parts[i];
        parts[thread_index()] = value;
    }
#endif
    barrier();
    float sum = 0;
    for (uint i = 0; i < PARTS; i++) sum += parts[i];
    return sum;
}
