project = "Kettle"
extensions = ["sphinx_design"]
mathjax_path = "mathjax.js"  # so that no page names another site
