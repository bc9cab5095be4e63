//! The caller's own functions of keys, for the GPU.

use std::marker::PhantomData;
use std::sync::Arc;

use crate::Value;
use crate::row::cuda_word;

/// CUDA source that does on the GPU what a closure does on the CPU: a comparator, an equality or a
/// predicate over keys of type `K`. It is inlined into the operator's kernels.
///
/// ```
/// let source = "struct Point { float x, y; };
///               bool by_x(const Point& a, const Point& b) { return a.x < b.x; }";
/// // SAFETY: it reads only its arguments.
/// let by_x = unsafe { crosslane_operators::CudaFunction::<[f32; 2]>::new(source, "Point", "by_x") };
/// ```
#[derive(Clone, Debug)]
pub struct CudaFunction<K> {
    header: Arc<str>,
    key: PhantomData<fn(K)>,
}

/// A CUDA type with a `Key` and a static `holds`.
#[derive(Clone, Debug)]
pub(crate) struct GpuFunction {
    pub(crate) name: String,
    /// The text of `user.cuh`, if that defines it.
    pub(crate) user: Option<Arc<str>>,
}

impl<K: Value> CudaFunction<K> {
    /// The function of this name in `source`, whose arguments are of `key_type`. That must be a plain
    /// type of the size of `K`, aligned to no more than `K` is, and to at most 16 bytes.
    ///
    /// It compiles on first use. An error then shows the lines of `source` as those of `function.cu`.
    ///
    /// # Safety
    /// For any keys, the function must return, and touch no memory but its own and its arguments'.
    /// It need not be a consistent order.
    pub unsafe fn new(source: &str, key_type: &str, function: &str) -> Self {
        let (size, alignment) = (size_of::<K>(), align_of::<K>().min(16));
        let header = format!(
            "namespace user {{\n#line 1 \"function.cu\"\n{source}\n#line 1 \"user.cuh\"\n\
             struct CrosslaneFunction {{\n\
             using Key = {key_type};\n\
             static_assert(sizeof(Key) == {size}, \"the key's size is not that of the Rust type\");\n\
             static_assert(alignof(Key) <= {alignment}, \"the key is more aligned than the Rust type\");\n\
             template <class... Keys> static bool holds(const Keys&... keys) {{ return user::{function}(keys...); }}\n\
             }};\n}}\n\
             using User = user::CrosslaneFunction;\n"
        );
        Self { header: header.into(), key: PhantomData }
    }

    pub(crate) fn on_gpu(&self) -> GpuFunction {
        GpuFunction { name: "User".to_owned(), user: Some(self.header.clone()) }
    }
}

impl GpuFunction {
    pub(crate) fn built_in(name: String) -> Self {
        Self { name, user: None }
    }

    pub(crate) fn same_bits(width: usize) -> Self {
        Self::built_in(format!("SameBits<{}>", cuda_word(width)))
    }

    /// The same order, descending.
    pub(crate) fn reversed(self) -> Self {
        Self { name: format!("Reversed<{}>", self.name), ..self }
    }

    /// A function of records of so many bytes that takes so many of them, for the compile test.
    #[cfg(test)]
    pub(crate) fn sample<const BYTES: usize>(arguments: usize) -> Self {
        let (parameters, last) = if arguments == 1 { ("Record a", "a") } else { ("Record a, Record b", "b") };
        let source =
            format!("struct Record {{ u8 x[{BYTES}]; }}; bool f({parameters}) {{ return a.x[0] < {last}.x[1]; }}");
        // SAFETY: it reads only its arguments.
        unsafe { CudaFunction::<[u8; BYTES]>::new(&source, "Record", "f") }.on_gpu()
    }
}
