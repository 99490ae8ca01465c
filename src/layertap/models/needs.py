"""What a runtime needs of the model file that it is given."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Needs:
    #: It is ONE's runtime, which reads Circle too, and wants every shape fixed.
    circle: bool = False
    #: It maps the weights that lie beside an ONNX file, so that a file suits it better than bytes.
    mapped_weights: bool = False
    #: It can't see the folder of the user's ONNX file, where weights may lie.
    elsewhere: bool = False
    #: It will tell of ONNX nodes by name, so each must have one.
    named_nodes: bool = False
    #: It works out the shapes of added ONNX outputs by itself. Its own may be wrong, which a declared one could hide.
    bare_outputs: bool = False


NO_NEEDS = Needs()
