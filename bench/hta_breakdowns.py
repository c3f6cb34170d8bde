"""What the benchmark asks of HolisticTraceAnalysis: a load and its three breakdowns."""

import os
import sys
from pathlib import Path

from hta.trace_analysis import TraceAnalysis

# With its default rounding, sub-microsecond kernels fail an assertion.
os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"
trace = Path(sys.argv[1])
analysis = TraceAnalysis(trace_files={0: trace.name}, trace_dir=str(trace.parent))
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
analysis.get_idle_time_breakdown(ranks=[0], visualize=False)
