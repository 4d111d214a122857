"""Writes cpu.xplane.pb, a trace from XLA's own profiler, and cpu.txt, the ops that jaxlib reads in it."""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

step, x = jax.jit(lambda x: jnp.tanh(x @ x).sum(0)), jnp.ones((64, 64))
step(x).block_until_ready()
options = jax.profiler.ProfileOptions()
options.python_tracer_level, options.enable_hlo_proto = 0, False
options.override_hostname = "host"
with tempfile.TemporaryDirectory() as folder:
    with jax.profiler.trace(folder, profiler_options=options):
        for _ in range(2):
            step(x).block_until_ready()
    space = next(Path(folder).rglob("*.xplane.pb")).read_bytes()

planes = jax.profiler.ProfileData.from_serialized_xspace(space).planes
events = [(e.start_ns, dict(e.stats), e.duration_ns) for p in planes for line in p.lines for e in line.events]
ops = [f"{s['hlo_module']} {s['hlo_op']} {ns:.0f}\n" for _, s, ns in sorted(events, key=lambda e: e[0]) if "hlo_op" in s]
Path(__file__).with_name("cpu.xplane.pb").write_bytes(space)
Path(__file__).with_name("cpu.txt").write_text("".join(ops))
