"""How the threads of a `Pool` share out a kernel's work: they claim items from an atomic counter, the *ticket*."""

from typing import Any

from numba import types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model


class _ClaimsType(types.SimpleIteratorType):
    pass


_claims_type = _ClaimsType("Claims", types.int64)
_FIELDS = [("counter", types.CPointer(types.int64)), ("stop", types.int64), ("step", types.int64)]
register_model(_ClaimsType)(lambda manager, kind: models.StructModel(manager, kind, _FIELDS))


@intrinsic
def claims(_: Any, ticket: Any, stop: Any, step: Any) -> Any:
    """`range(0, stop, step)`, shared among the threads that hold `ticket`: each item goes to one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        state = context.make_helper(builder, _claims_type)
        state.counter = context.make_array(ticket)(context, builder, args[0]).data
        state.stop = args[1]
        state.step = args[2]
        return state._getvalue()

    return _claims_type(ticket, types.int64, types.int64), generate


@lower_builtin("iternext", _ClaimsType)
@iternext_impl(RefType.UNTRACKED)
def _next_claim(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    state = context.make_helper(builder, _claims_type, args[0])
    claimed = builder.atomic_rmw("add", state.counter, state.step, "monotonic")
    result.set_valid(builder.icmp_signed("<", claimed, state.stop))
    result.yield_(claimed)
