#include "probe/bench.cuh"

extern "C" [[gnu::visibility("default")]] int ridgeline_probe(int device,
                                                              const RidgelineProbeSink* sink) {
  using namespace ridgeline::probe;
  try {
    Bench bench{{}, *sink};
    check(cudaSetDevice(device));
    check(cudaGetDeviceProperties(&bench.device, device));
    int clock_khz = 0;
    check(cudaDeviceGetAttribute(&clock_khz, cudaDevAttrClockRate, device));
    const std::string architecture =
        std::to_string(bench.device.major) + "." + std::to_string(bench.device.minor);
    sink->text(sink->context, "driver_name", bench.device.name);
    sink->text(sink->context, "architecture", architecture.c_str());
    bench.put("sms", bench.device.multiProcessorCount);
    bench.put("boost_mhz", clock_khz / 1e3);
    bench.put("memory_gb", static_cast<double>(bench.device.totalGlobalMem) / (1 << 30));
    bench.put("l2_mib", static_cast<double>(bench.device.l2CacheSize) / (1 << 20));

    probe_bandwidth(bench);
    probe_latency(bench);
    probe_host_link(bench);
    probe_arithmetic(bench);  // last, as it heats the card
    return 0;
  } catch (const std::exception& error) {
    sink->text(sink->context, "error", error.what());
    return 1;
  }
}
