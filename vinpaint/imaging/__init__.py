"""Operations on image arrays: resampling, blending, texture synthesis and grain."""
