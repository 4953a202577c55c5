// The entry point of daglane._core.
#include "python/extension/bind_client.h"
#include "python/extension/bind_execute.h"
#include "python/extension/bind_process_group.h"
#include "python/extension/bind_stream.h"
#include "python/extension/name_bindings.h"
#include "python/extension/python_actor.h"
#include "python/extension/value_conversion.h"

NB_MODULE(_core, module) {
  // A handle that a daemon thread or a forked child holds at exit is left alone on purpose.
  nanobind::set_leak_warnings(false);
  daglane::python::BindValues(module);
  daglane::python::BindNameBindings(module);
  daglane::python::BindExecute(module);
  daglane::python::BindStream(module);
  daglane::python::BindClient(module);
  daglane::python::BindWorker(module);
  daglane::python::BindProcessGroup(module);
}
