//! The CUDA source that calls whichever procedure a request names.

use std::alloc::Layout;

use super::{Halves, Procedures};
use crate::transactions::gpu::{GpuProcedure, in_namespace};

impl Procedures<'_> {
    pub(super) fn on_gpu(&self) -> Option<GpuProcedure> {
        let (own, width) = self.on_gpu.as_ref()?;
        let switch = |call: &dyn Fn(&Halves) -> String| {
            let cases =
                self.all.iter().enumerate().map(|(number, it)| format!("    case {number}: return {};\n", call(it)));
            format!("{{\n  switch (request.procedure) {{\n{}  }}\n  return false;\n}}", String::from_iter(cases))
        };
        let declare =
            switch(&|it| format!("call<{}>(user::{}::declare, declaration, &request)", it.argument_bytes, it.name));
        let execute = switch(&|Halves { name, argument_bytes, output_bytes, .. }| {
            format!("call<{argument_bytes}, {output_bytes}>(user::{name}::execute, transaction, &request, &reply)")
        });
        let (request_bytes, output_bytes, own) = (self.request_bytes(), self.reply_bytes(), in_namespace(own, *width));
        let source = format!(
            "#include \"device/procedures.cuh\"\n{own}\
             using Request = RequestOf<{request_bytes}>;\n\
             bool declare_request(Declaration& declaration, const Request& request) {declare}\n\
             bool execute_request(Transaction& transaction, const Request& request, ReplyOf<{output_bytes}>& reply) {execute}\n\
             constexpr auto user_procedure = execute_request;\n"
        );
        let arguments = Layout::from_size_align(request_bytes, 16).expect("it is a multiple of that");
        Some(GpuProcedure { source: source.into(), width: *width, arguments, output_bytes })
    }
}
