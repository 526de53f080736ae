"""Operations on whole tensors: what `Tensor`'s operators do, and what `tecc.ops` is built from."""
