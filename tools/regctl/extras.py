"""Map each optional library to the extra that installs it."""

EXTRAS = {
    **dict.fromkeys(("jinja2", "matplotlib", "onnx", "safetensors", "scipy", "sklearn", "statsmodels"), "train"),
    **dict.fromkeys(("onnx_ir", "onnxscript", "timm", "torch", "torchvision"), "vision"),
    **dict.fromkeys(("better_profanity", "inflect", "nltk", "transformers", "wordfreq", "wordsegment"), "words"),
}


def describe_missing_module(module_name: str | None) -> str:
    """Return the error message that names the extra which installs `module_name`."""
    extra = EXTRAS.get(module_name or "", "train")
    return f"this needs {module_name}; install regctl with [{extra}], or in a checkout run: make install EXTRAS={extra}"
