# The packages of requirements.txt come from the Python on PATH:
#   make install && source .venv/bin/activate
#   bazel run //:casmas -- zoo list
#   bazel test //:quick_test

load("@rules_python//python:defs.bzl", "py_binary", "py_library", "py_test")

py_library(
    name = "casmas_lib",
    srcs = glob(["casmas_tf/**/*.py"]),
    data = glob([
        "casmas_tf/**/templates/*",
        "flags/**",
        "model_zoo/**",
    ]),
    visibility = ["//visibility:public"],
)

py_binary(
    name = "casmas",
    srcs = ["casmas_tf/__main__.py"],
    legacy_create_init = False,
    main = "casmas_tf/__main__.py",
    visibility = ["//visibility:public"],
    deps = [":casmas_lib"],
)

[
    py_test(
        name = name,
        size = size,
        srcs = glob(["tests/**/*.py"]),
        args = arguments,
        data = [
            "CONTRIBUTING.md",
            "README.md",
            "pyproject.toml",
        ] + glob([
            "docs/*",
            "examples/**",
        ]),
        legacy_create_init = False,
        main = "tests/under_bazel.py",
        deps = [":casmas_lib"],
    )
    for name, size, arguments in [
        (
            "quick_test",
            "medium",
            [
                "tests/cells/test_spec.py",
                "tests/runs/test_flagfiles.py",
                "tests/zoo/test_model_zoo.py::test_every_card_gives_credit_and_terms_and_every_recipe_reads",
            ],
        ),
        (
            "full_test",
            "enormous",
            [
                "tests",
                "--ignore=tests/test_packaging.py",
                "-m 'not slow'",
            ],
        ),
    ]
]
