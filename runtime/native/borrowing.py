"""Arrays without reference counts, for kernels that pass tuples of many arrays between them."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def borrowed(_: Any, value: Any) -> Any:
    """The same arrays, no longer counted. Python must hold them for as long as the kernel runs."""

    def strip(context: Any, builder: Any, kind: Any, item: Any) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, item)
            array.meminfo = cgutils.get_null_value(array.meminfo.type)
            return array._getvalue()
        for place, member in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
            item = builder.insert_value(
                item, strip(context, builder, member, builder.extract_value(item, place)), place
            )
        return item

    return value(value), lambda context, builder, signature, values: strip(context, builder, value, values[0])
