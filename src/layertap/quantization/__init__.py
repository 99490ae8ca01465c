"""A quantized model beside its float twin: what harms its outputs, and edits that mend it."""
