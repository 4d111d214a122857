"""Writes layer.pb, which is what XLA's CPU compiler makes of a small layer. Run it in this folder."""

import jax
import jax.numpy as jnp

jax.config.update("jax_traceback_in_locations_limit", 0)  # which keeps paths out of the file


def layer(x, weight):
    y = jnp.tanh(x @ weight + 1)
    return y.astype(jnp.bfloat16), y.astype(jnp.uint32)


compiled = jax.jit(layer).lower(jnp.ones((2, 3)), jnp.ones((3, 4))).compile()
with open("layer.pb", "wb") as file:
    file.write(compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto())
print(compiled.as_text())
