"""fMRI: GLM betas and searchlight RSA."""
