#include "plugin/probes/python.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <mutex>
#include <semaphore>

#include "common/base/text.h"
#include "plugin/base/thread.h"

namespace ringside {
namespace {

// It runs in a namespace of its own, which has `tell_uncaught` and `stop_asking`.
constexpr const char* kPythonHooks = R"py(
import _thread, atexit, sys

main_thread, previous_hook, has_told = _thread.get_ident(), sys.excepthook, False

def frame_lines(places):
    return [f"{code.co_name:.34} ({code.co_filename.rpartition('/')[2]:.26}:{line})" for code, line in places]

def exception_text(error):
    try:
        message = " ".join(str(error)[:2000].split())
    except Exception:
        message = ""
    places, traceback = [], error.__traceback__
    while traceback:
        places.append((traceback.tb_frame.f_code, traceback.tb_lineno))
        traceback = traceback.tb_next
    message = message.encode(errors="replace")[:700].decode(errors="ignore")
    return "\n".join([type(error).__name__[:80], message, *frame_lines(places[:-17:-1])])

def encoded(text):
    return text.replace("\0", " ").replace("\f", " ").encode(errors="replace")

def tell(error):
    global has_told
    if error is not None:
        has_told = True
        tell_uncaught(encoded(exception_text(error)))

def excepthook(kind, error, traceback):
    try:
        tell(error)
    except Exception:
        pass
    previous_hook(kind, error, traceback)

def at_exit():
    stop_asking(None)
    try:
        if not has_told:  # the program has put in a hook that does not call ours
            tell(getattr(sys, "last_value", None))
    except Exception:
        pass

def where():
    places, frame = [], sys._current_frames().get(main_thread)
    while frame and len(places) < 20:
        places.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    error = sys._current_exceptions().get(main_thread) if sys.version_info >= (3, 10) else None
    error = error[1] if isinstance(error, tuple) else error
    handled = "" if error is None else exception_text(error)
    return encoded("\n".join(frame_lines(places))) + b"\f" + encoded(handled)

atexit.register(at_exit)
if wants_exceptions:
    sys.excepthook = excepthook
)py";

// Of Python's stable ABI. Any process that can load an extension module exports all of it.
using PyObject = void*;
template <typename Result, typename... Arguments>
Result python_call(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name))(arguments...);
}
constexpr std::array kNeededSymbols{
    "Py_IsInitialized", "Py_AddPendingCall",    "Py_CompileString",   "Py_DecRef",
    "PyBool_FromLong",  "PyBytes_AsString",     "PyCFunction_NewEx",  "PyDict_GetItemString",
    "PyDict_New",       "PyDict_SetItemString", "PyErr_Clear",        "PyErr_ExceptionMatches",
    "PyEval_EvalCode",  "PyEval_GetBuiltins",   "PyEval_SaveThread",  "PyEval_RestoreThread",
    "PyExc_Exception",  "PyGILState_Ensure",    "PyGILState_Release", "PyObject_CallObject"};

struct PyMethodDef {
  const char* name;
  PyObject (*function)(PyObject, PyObject);
  int flags = 0x8;  // METH_O
  const char* doc = nullptr;
};

struct PythonWatch {
  const pid_t pid = getpid();
  ProbeSet off;
  std::function<void(const PythonReport&)> report;
  std::counting_semaphore<> questions{0};
  std::atomic<bool> is_asked = false;
  // Held while our thread uses the interpreter, which must not end meanwhile.
  std::mutex in_use;
  PyObject where = nullptr;  // null once it is about to end
};
// Never freed. A forked child has its parent's, until it makes its own.
std::atomic<PythonWatch*> python_watch;

PythonWatch* own_python_watch() {
  PythonWatch* watch = python_watch.load();
  return watch && watch->pid == getpid() ? watch : nullptr;
}

PyObject python_bool(bool value) { return python_call<PyObject>("PyBool_FromLong", value ? 1L : 0L); }

PyObject tell_uncaught(PyObject /*module*/, PyObject bytes) noexcept {
  const char* text = python_call<const char*>("PyBytes_AsString", bytes);
  if (!text) return nullptr;
  PythonWatch* watch = own_python_watch();
  if (!watch || watch->off.has(ProbeKind::kException)) return python_bool(false);
  try {
    watch->report({.exception = text, .is_uncaught = true});
  } catch (const std::bad_alloc&) {
    return python_bool(false);
  }
  return python_bool(true);
}

PyObject stop_asking(PyObject /*module*/, PyObject /*none*/) noexcept {
  if (PythonWatch* watch = own_python_watch()) {
    void* state = python_call<void*>("PyEval_SaveThread");
    {
      const std::lock_guard lock(watch->in_use);
      watch->where = nullptr;
    }
    // PyTorch can wait for its peers from here on.
    watch->report({.stack = "Py_Finalize", .is_exiting = true});
    python_call<void>("PyEval_RestoreThread", state);
  }
  return python_bool(true);
}

std::string where_python_is(PythonWatch& watch) {
  std::string text;
  text.reserve(1 << 14);  // so that nothing throws while it has the GIL
  const std::lock_guard lock(watch.in_use);
  if (!watch.where || python_call<int>("Py_IsInitialized") == 0) return text;
  const int state = python_call<int>("PyGILState_Ensure");
  PyObject bytes = python_call<PyObject>("PyObject_CallObject", watch.where, PyObject{});
  if (const char* found = bytes ? python_call<const char*>("PyBytes_AsString", bytes) : nullptr)
    text.assign(found, strnlen(found, text.capacity()));
  python_call<void>("Py_DecRef", bytes);
  python_call<void>("PyErr_Clear");
  python_call<void>("PyGILState_Release", state);
  return text;
}

void answer_questions(PythonWatch& watch) try {
  while (true) {
    watch.questions.acquire();
    const std::string text = where_python_is(watch);
    std::string_view exception = text;
    const std::string_view stack = take_until("\f", exception);
    if (!text.empty())
      watch.report({std::string(watch.off.has(ProbeKind::kException) ? "" : exception),
                    std::string(watch.off.has(ProbeKind::kStack) ? "" : stack)});
    watch.is_asked = false;
  }
} catch (const std::bad_alloc&) {
  // It stays asked, and so is asked no more.
}

// On Python's main thread. An interrupt that comes meanwhile stays the program's.
int install_python_hooks(void* argument) noexcept {
  static constinit std::array methods{PyMethodDef{"tell_uncaught", tell_uncaught},
                                      PyMethodDef{"stop_asking", stop_asking}};
  constexpr int kFileInput = 257;
  auto& watch = *static_cast<PythonWatch*>(argument);
  PyObject names = python_call<PyObject>("PyDict_New");
  const auto define = [names](const char* name, PyObject value) {
    return names && value && python_call<int>("PyDict_SetItemString", names, name, value) == 0;
  };
  const bool is_ready = define("__builtins__", python_call<PyObject>("PyEval_GetBuiltins")) &&
                        define("wants_exceptions", python_bool(!watch.off.has(ProbeKind::kException))) &&
                        std::ranges::all_of(methods, [&](PyMethodDef& method) {
                          return define(method.name, python_call<PyObject>("PyCFunction_NewEx", &method,
                                                                           PyObject{}, PyObject{}));
                        });
  PyObject code =
      is_ready ? python_call<PyObject>("Py_CompileString", kPythonHooks, "<ringside>", kFileInput) : nullptr;
  if (!code || !python_call<PyObject>("PyEval_EvalCode", code, names, names)) {
    if (python_call<int>("PyErr_ExceptionMatches",
                         *static_cast<PyObject*>(dlsym(RTLD_DEFAULT, "PyExc_Exception"))) == 0)
      return -1;
    python_call<void>("PyErr_Clear");
    return 0;
  }
  watch.where = python_call<PyObject>("PyDict_GetItemString", names, "where");
  try {
    start_background_thread("ringside-python", [&watch] { answer_questions(watch); });
  } catch (const std::exception&) {
    watch.where = nullptr;
  }
  return 0;
}

}  // namespace

void watch_python(ProbeSet off, std::function<void(const PythonReport&)> report) {
  const auto is_there = [](const char* name) { return dlsym(RTLD_DEFAULT, name) != nullptr; };
  if ((off.has(ProbeKind::kException) && off.has(ProbeKind::kStack)) ||
      !std::ranges::all_of(kNeededSymbols, is_there) || python_call<int>("Py_IsInitialized") == 0)
    return;
  python_watch = new PythonWatch{.off = off, .report = std::move(report)};
  python_call<int>("Py_AddPendingCall", &install_python_hooks, static_cast<void*>(python_watch.load()));
}

void ask_where_python_is() {
  if (PythonWatch* watch = own_python_watch(); watch && !watch->is_asked.exchange(true))
    watch->questions.release();
}

}  // namespace ringside
