"""What users subclass and handle: jobs, responses, forms, sitemaps and input files."""
