/* The scheduler's figures for Prometheus. Those that llama-server has keep its names, so its dashboards work. */
#ifndef TK_METRICS_H
#define TK_METRICS_H

#include "server/api.h"

tk_site_endpoint tk_llama_metrics;

#endif
