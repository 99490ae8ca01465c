"""Recurrent layers in the forms that kernels are best tested on."""

from layertap.rewrites.site import Made, Site, rewrite

#: The slot of the auxiliary input, which is a sequence too.
_AUXILIARY = {"BIDIRECTIONAL_SEQUENCE_RNN": 9, "BIDIRECTIONAL_SEQUENCE_LSTM": 39}


@rewrite(24, "joins its two directions in a layer of its own", "merge")
def separate_merge(site: Site) -> Made:
    if not site.options.get("merge_outputs"):
        return None
    return site.add("CONCATENATION", *site.again(site.inputs, [site.output] * 2, merge_outputs=False), axis=2)


@rewrite(26, "runs with time as its first axis, between two transposes", "input (9|39)")
def time_major(site: Site) -> Made:
    if site.options.get("time_major", True):
        return None
    sequences = 0, _AUXILIARY.get(site.operator)
    inputs = [
        site.add("TRANSPOSE", each, [1, 0, 2]) if each and slot in sequences else each
        for slot, each in enumerate(site.inputs)
    ]
    return [site.add("TRANSPOSE", y, [1, 0, 2]) for y in site.again(inputs, time_major=True)]
